"""No worker imports this module."""

from mysite.compat import task

print("shop.unlisted was imported")


@task
def hidden():
    pass
