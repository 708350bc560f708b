"""pytest for a machine without the development packages: a file that needs an absent one is skipped, and named."""

import re
import sys
from collections.abc import Generator

import pytest
from pytest import CollectReport


class SkipAbsentPackages:
    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, CollectReport, CollectReport]:
        report = yield
        absent = re.search(r"ModuleNotFoundError: No module named '(\w+)'", report.longreprtext)
        if report.failed and absent and absent[1] != "torchtubes":
            reason = f"left out, as {absent[1]} is not installed"
            report.outcome, report.longrepr = "skipped", (str(collector.path), 1, reason)
        return report


if __name__ == "__main__":
    sys.exit(pytest.main(plugins=[SkipAbsentPackages()]))
