"""The view of a result in a browser, which `report.html` and the service's page share."""

from satura._report.page.document import REPORT_PAGE, document, report_html

__all__ = ["REPORT_PAGE", "document", "report_html"]
