import os

from django.core.wsgi import get_wsgi_application

import taskglass_django

os.environ["DJANGO_SETTINGS_MODULE"] = "mysite.settings"
application = get_wsgi_application()
taskglass_django.supervisor().start_in_thread()
