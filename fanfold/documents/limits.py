"""The limits on input. docs/inputs-and-outputs.md and docs/documents.md state them."""

MEGABYTE = 1024 * 1024

ROW_CHARACTERS = 32 * MEGABYTE
"""A line, a record, or the text of one document."""
NESTING = 100
DOCUMENT_BYTES = 100 * MEGABYTE
"""A file that is one row. A table streams, so its size has no limit."""
UNPACKED_BYTES = 512 * MEGABYTE
"""A DOCX or PPTX file, and the parts of an XLSX file that cannot be streamed."""
UNPACKED_TABLE_BYTES = 4096 * MEGABYTE
"""An XLSX file, or one row group of a Parquet file."""
UNPACK_RATIO = 500
UNPACK_RATIO_FROM_BYTES = 64 * MEGABYTE
"""Small files may be as repetitive as they like."""
CELL_CHARACTERS = 32_767
SHEET_ROWS = 1_048_576
SHEET_COLUMNS = 16_384
"""These three are Excel's own."""
XLS_BYTES = 100 * MEGABYTE

EXTRACTION_SECONDS = 120.0
EXTRACTION_MEMORY_BYTES = 2048 * MEGABYTE
PAGE_IMAGES = 100
OCR_SECONDS = 60.0
"""For each page or picture, on top of the document's own time. One takes 3 to 10 on a core of its own."""
OCR_MEMORY_BYTES = 4096 * MEGABYTE
"""Of address space. About 1,000 MB of it is used."""
OCR_PICTURES = 500
ATTACHMENT_DEPTH = 5
ZIP_FILES = 100_000
ZIP_BYTES = 16 * 1024 * MEGABYTE


def megabytes(size: int) -> str:
    return f"{size / MEGABYTE:,.0f} MB"


def is_bomb(packed: int, unpacked: int) -> bool:
    return unpacked > UNPACK_RATIO_FROM_BYTES and unpacked > packed * UNPACK_RATIO
