from mysite.compat import task


@task
def listed_in_the_settings():
    return "found"
