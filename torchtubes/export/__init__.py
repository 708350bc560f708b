"""Results written out as datasets that other tools read."""

from torchtubes.export.run import FormatName, export_dataset
from torchtubes.export.summary import ExportSummary

__all__ = ["ExportSummary", "FormatName", "export_dataset"]
