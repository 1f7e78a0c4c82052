"""Decodes every message of a recording, and prints the message count of each topic as JSON."""

import collections
import json
import sys

import cv2
import numpy as np
from mcap.reader import make_reader
from mcap_protobuf.decoder import DecoderFactory

IMAGE_WIDTHS_PX = (640, 1280)

message_counts = collections.Counter()
decoder_factory = DecoderFactory()
with open(sys.argv[1], "rb") as file:
    for schema, channel, message in make_reader(file, validate_crcs=True).iter_messages():
        message_counts[channel.topic] += 1
        if channel.message_encoding == "json":
            json.loads(message.data)
        elif channel.message_encoding == "protobuf":
            assert schema.name.startswith("foxglove.")
            decoded = decoder_factory.decoder_for("protobuf", schema)(message.data)
            if schema.name == "foxglove.CompressedImage":
                image = cv2.imdecode(np.frombuffer(decoded.data, np.uint8), cv2.IMREAD_COLOR)
                assert image.shape[1] in IMAGE_WIDTHS_PX
            elif schema.name == "foxglove.RawImage":
                assert len(decoded.data) == decoded.step * decoded.height
json.dump(message_counts, sys.stdout)
