"""Reassembles multi-block messages. Lost blocks are not resent, so only text before the first gap is used."""

import re

from msgspec import Struct

from enginewatch.processors.schema.input_limits import MAX_UNFINISHED_MESSAGES
from enginewatch.processors.schema.messages import AcarsBlock

# The maximum interval between two blocks of a message: libacars's downlink timeouts.
VHF_TIMEOUT_S = 660.0
MAX_TIMEOUT_S = 1260.0  # over HFDL and satellites
MAX_BLOCK_LENGTH = 220
MIN_RETAINED_MESSAGE_COUNT = 1  # so that one wrong timestamp does not expire the message in progress
INVALID_CHARACTER = re.compile(r"[^A-Z0-9 ,./:_+\r\n-]")


class MessageBuffer(Struct, array_like=True):
    """The received blocks of one message. It is retained after completion to detect duplicates."""

    reception_s: float = 0.0
    texts: dict[int, str] = {}
    final_sequence: int | None = None  # None until the final block is received
    failure_reason: str | None = None  # stored so that the message is rejected only once

    @property
    def contiguous_texts(self) -> list[str]:
        """The block texts from sequence number 0 up to the first gap."""
        texts: list[str] = []
        while (text := self.texts.get(len(texts))) is not None:
            texts.append(text)
        return texts

    @property
    def is_complete(self) -> bool:
        """Whether every block up to `final_sequence` has been received."""
        return self.final_sequence is not None and len(self.contiguous_texts) > self.final_sequence


def get_timeout_s(block: AcarsBlock) -> float:
    """Return the maximum interval between `block` and another block of its message."""
    return MAX_TIMEOUT_S if block.is_slow_link else VHF_TIMEOUT_S


def is_complete_message(block: AcarsBlock, messages: dict[str, MessageBuffer]) -> bool:
    """Return whether `block` contains the full text of a message, given the buffered `messages`.

    Receivers that reassemble blocks put the full text in the final block, sometimes without marking it.
    """
    if block.number is None or len(block.text) > MAX_BLOCK_LENGTH:
        return True
    buffer = messages.get(block.number)
    first_text = buffer and buffer.texts.get(0)
    return bool(block.sequence and not block.more and first_text and block.text.startswith(first_text))


def add_block(messages: dict[str, MessageBuffer], number: str, block: AcarsBlock) -> MessageBuffer | None:
    """Add `block` to `messages[number]` and return that buffer, or None if `block` is a duplicate."""
    reception_s = block.time.timestamp()
    buffer = messages.pop(number, None)
    if buffer is None or abs(reception_s - buffer.reception_s) > get_timeout_s(block):
        buffer = MessageBuffer()
    for other_number in list(messages)[:-MIN_RETAINED_MESSAGE_COUNT]:
        if reception_s - messages[other_number].reception_s > MAX_TIMEOUT_S:
            del messages[other_number]
    messages[number] = buffer  # reinsertion keeps the dict sorted by last reception
    buffer.reception_s = reception_s
    stored_text = buffer.texts.get(block.sequence)
    if stored_text is not None:
        if stored_text == block.text or _is_corrupted_copy(block.text, stored_text):
            return None
        # A block is retransmitted only before its successor. Otherwise a new message reuses the number.
        if block.sequence < max(buffer.texts) or not _is_corrupted_copy(stored_text, block.text):
            buffer = messages[number] = MessageBuffer(reception_s)
    buffer.texts[block.sequence] = block.text
    if block.more is False:
        buffer.final_sequence = block.sequence
    return buffer


def evict_excess_message(messages: dict[str, MessageBuffer]) -> str | None:
    """Evict one of `messages` above `MAX_UNFINISHED_MESSAGES`. Return its number if it was incomplete."""
    if len(messages) <= MAX_UNFINISHED_MESSAGES:
        return None
    *older_numbers, _ = messages
    oldest = next((number for number in older_numbers if messages[number].is_complete), older_numbers[0])
    return None if messages.pop(oldest).is_complete else oldest


def _is_corrupted_copy(text: str, other: str) -> bool:
    """Return whether `text` differs from `other` in at most 5% of characters and has more invalid ones."""
    if len(text) != len(other) or sum(map(str.__ne__, text, other, strict=True)) > len(text) // 20:
        return False
    return len(INVALID_CHARACTER.findall(text)) > len(INVALID_CHARACTER.findall(other))
