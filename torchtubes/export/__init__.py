"""Results written out as datasets that other tools read."""

from torchtubes.export.run import ExportSummary, FormatName, export_dataset

__all__ = ["ExportSummary", "FormatName", "export_dataset"]
