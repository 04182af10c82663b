from django.contrib import admin
from django.urls import include, path
from orders import views

urlpatterns = [
    path("admin/", admin.site.urls),
    path("jobs/", include("sidework.contrib.django.urls")),
    path("orders/", views.place_order),
]
