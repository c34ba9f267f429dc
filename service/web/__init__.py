"""The pages for browsers. They load nothing from another host."""

from satura.service.web.routes import router

__all__ = ["router"]
