"""Generates ACARS reports for a fictional aircraft and splits them into blocks."""

import json
from datetime import UTC, datetime, timedelta

from enginewatch.processors.schema.messages import AcarsBlock

REGISTRATION = "X-TEST"
RECEPTION_TIME = datetime(2025, 6, 9, 14, 31, tzinfo=UTC)
BLOCK_CHARACTERS = 206


def make_a320_cruise_text(
    *,
    report="01",
    date="JUN09",
    time="143005",
    weight="6600",
    software="C90001",
    egt=("6123", "6048"),
    fuel="1250",
):
    """Return the text of a CFM56 cruise report, with the arguments as raw field values."""
    lines = [
        f"A{report}/A320{report},1,1",
        f"CC{REGISTRATION},{date},{time},ZZAA,ZZBB,0101",
        "C106,12345,5000,47,0010,0,0100,47,X",
        f"CEN251,34000,268,772,{weight},290,{software}",
        "EC700101,01000,01100,00500,73,11",
        "EE700102,02000,02100,00900,73",
        f"N10842,0842,0931,{egt[0]},{fuel},XXXXX",
        f"N20843,0843,0929,{egt[1]},{fuel},XXXXX",
        "S1XXXXX,0600,1400,4211,XXXX,018,000",
        "S2XXXXX,0601,1401,4202,XXXX,019,000",
        "T1099,090,020,40,050,05500,XXXX",
        "T2099,091,021,41,051,05501,XXXX",
        "V106,08,100,200,02,00,00000",
        "V209,07,110,210,03,00,00000",
        *(f"V{number}XX,XX,XXX,XXX,XXXX" for number in range(3, 7)),
        "V7044,088,00000,22222222222000",
        "V8041,086,00000,22222222222000,",
    ]
    return "/".join(lines) + "/"


def make_a330_cruise_text(*, fuel="02700", software="D9999RR01C00000", tagged=True, date="25JUN09"):
    """Return the text of a Trent 700 cruise report, with the arguments as raw field values."""
    lines = {
        "C1": f".{REGISTRATION},{date},14.30.05,ZZAA,ZZBB,TST101    ,5000,001",
        "C2": f"007,06.0,000000,{software},000,040,040",
        "C3": "-25.0,38000,0.810,111,1.00,111,10,0,01,111,1.00,X",
        "C4": "-25.1,38001,0.810,111",
        "C5": "040001,01000,01000,00100,00443,10016,00000,00402,06066,100",
        "C6": "040002,01000,01000,00100,00443,10016,00000,00402,06066",
        "N1": f"1.450,1.450,078.10,086.0,087.0,0630,06.500,{fuel},07.50",
        "N2": f"1.451,1.450,078.20,086.1,087.1,0625,06.500,{fuel},07.50",
    }
    body = [f"{tag},{line}" if tagged else line.replace("-25", "N25") for tag, line in lines.items()]
    return "\r\n".join(["R01/A33001,1,1", *body, ":", ""])


def make_single_block(text, reception_time=RECEPTION_TIME):
    """Return `text` as one ACARS block received at `reception_time`."""
    return AcarsBlock(aircraft=REGISTRATION, time=reception_time, text=text)


def split_into_blocks(text, number="D10", size=BLOCK_CHARACTERS, reception_time=RECEPTION_TIME):
    """Return `text` as ACARS blocks of `size` characters, received 4 s apart from `reception_time`."""
    starts = range(0, len(text), size)
    return [
        AcarsBlock(
            aircraft=REGISTRATION,
            time=reception_time + timedelta(seconds=4 * sequence),
            text=text[start : start + size],
            number=number,
            sequence=sequence,
            more=start != starts[-1],
        )
        for sequence, start in enumerate(starts)
    ]


def encode_envelope(block, program="acarsdec", **overrides):
    """Return the JSON line that the receiver `program` writes for `block`, with `overrides` applied."""
    letter = chr(ord("A") + block.sequence)
    if program in ("acarsdec", "vdlm2dec"):
        line = {"timestamp": block.time.timestamp(), "label": "H1", "tail": block.aircraft, "block_id": "3"}
        line |= {"text": "#DFB" + block.text, "msgno": block.number and block.number + letter}
        line |= ({"end": True} if block.more else {}) | ({"icao": 1} if program == "vdlm2dec" else {})
        return json.dumps(line | overrides).encode()
    acars = {"reg": "." + block.aircraft, "label": "H1", "sublabel": "DF", "blk_id": "3", "crc_ok": True}
    acars |= {"msg_num": block.number, "msg_num_seq": letter, "more": block.more, "msg_text": block.text}
    link = {"t": {"sec": int(block.time.timestamp()), "usec": 0}}
    if program == "dumpvdl2":
        return json.dumps({"vdl2": link | {"avlc": {"acars": acars | overrides}}}).encode()
    return json.dumps(
        {"hfdl": link | {"lpdu": {"err": False, "hfnpdu": {"acars": acars | overrides}}}}
    ).encode()
