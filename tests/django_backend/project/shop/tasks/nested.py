from mysite.compat import task


@task
def in_a_submodule():
    return "found"
