"""Size limits on input, the same for files and topics.

The limits keep each score, reject and saved state below Kafka's default message size of 1 MB.
"""

MAX_MESSAGE_BYTES = 512 * 1024
MAX_NESTING = 512

MAX_FRAME_SAMPLES = 1500
# A file may contain a frame up to this size, which the reader splits.
MAX_LINE_BYTES = 32 * 1024 * 1024
MAX_WORKBOOK_BYTES = 512 * 1024 * 1024  # uncompressed size

MAX_REJECT_BYTES = 4096
MAX_REASON_CHARACTERS = 400

MAX_FINGERPRINT_COUNT = 512  # limit per aircraft; used for deduplication

MAX_AHEAD_OF_RECEIPT_S = 86_400.0
EARLIEST_YEAR = 1970

# ACARS itself allows 16 blocks of 220 characters.
MAX_ACARS_CHARACTERS = 8192
MAX_UNFINISHED_MESSAGES = 16  # limit per aircraft
MAX_DECODED_REPORT_COUNT = 64  # limit per aircraft; used for deduplication
