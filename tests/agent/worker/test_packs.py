import itertools

import msgspec
import pytest

from enginewatch.agent.kafka.aiokafka_internals import MAX_BATCH_BYTES
from enginewatch.agent.worker.packs import PACK_FORMAT, decode_pack, encode_packs
from enginewatch.errors import UserError
from enginewatch.processors.schema.input_limits import MAX_MESSAGE_BYTES
from tests.support.traffic import generate_mixed_traffic


def test_packs_round_trip_in_order_within_batch_size():
    traffic = list(itertools.islice(generate_mixed_traffic(seed=1), 8000))
    traffic[100:100] = 3 * [("F-LONG", bytes(MAX_MESSAGE_BYTES))]
    sent = [(offset, 1.7e9, aircraft, line) for offset, (aircraft, line) in enumerate(traffic)]

    packs = list(encode_packs(2, sent))

    assert max(map(len, packs)) <= MAX_BATCH_BYTES
    assert [message for pack in packs for message in decode_pack(pack).messages] == sent


def test_newer_pack_format_raises_user_error():
    with pytest.raises(UserError, match="Upgrade this worker"):
        decode_pack(msgspec.msgpack.encode((PACK_FORMAT + 1, {"layout": "unknown"})))
