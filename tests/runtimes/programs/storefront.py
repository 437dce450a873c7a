"""A Django site in one file, for gunicorn."""

import django
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.template import Context, Engine
from django.urls import path

settings.configure(ROOT_URLCONF=__name__, SECRET_KEY="test", ALLOWED_HOSTS=["*"], USE_TZ=True,
                   MIDDLEWARE=["django.middleware.common.CommonMiddleware"])
django.setup()
PAGE = Engine().from_string("{% for item in items %}<li>{{ item.name|title }}: {{ item.price|floatformat:2 }}"
                            "{% endfor %}")


def catalogue(request):
    items = [{"name": f"item number {number}", "price": number * 1.37} for number in range(100)]
    return HttpResponse(PAGE.render(Context({"items": items})))


urlpatterns = [path("", catalogue)]
application = get_wsgi_application()
