"""Messages arrive whole or not at all, however their senders die, mix or are held up."""

import os
import pickle
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from labtrials.system import pipes

pytestmark = pytest.mark.quick

MESSAGES = st.lists(st.integers(0, 12_000).map(lambda size: b"m" * size), min_size=1, max_size=4)


@pytest.fixture
def pipe():
    reading, writing = pipes.pipe()
    with open(reading, "rb", buffering=0) as reader, open(writing, "wb", buffering=0) as writer:
        yield reader, writer


def chunks_of(body, sender=1):
    """What `write_chunked` hands to the system, a write at a time."""
    chunks = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threading, "get_native_id", lambda: sender)
        patch.setattr(os, "write", lambda _, chunk: chunks.append(chunk))
        pipes.write_chunked(-1, body)
    return chunks


@given(MESSAGES, st.floats(0, 1))
def test_a_sender_that_dies_at_any_byte_delivers_what_it_had_finished(messages, share):
    frames = [pipes.frame(message) for message in messages]
    chunked = [b"".join(chunks_of(pickle.dumps(message))) for message in messages]
    for reader, parts in ((pipes.FrameReader(), frames), (pipes.ChunkReader(), chunked)):
        sent = b"".join(parts)
        cut = int(share * len(sent))
        finished = [message for count, message in enumerate(messages, 1) if len(b"".join(parts[:count])) <= cut]
        assert list(reader.feed(sent[:cut])) == finished


@given(st.lists(MESSAGES, min_size=2, max_size=3), st.randoms(use_true_random=False))
def test_the_messages_of_threads_that_write_at_once_stay_whole_and_in_order(by_sender, rng):
    queues = [
        [chunk for message in messages for chunk in chunks_of(pickle.dumps((sender, message)), sender)]
        for sender, messages in enumerate(by_sender)
    ]
    reader, received = pipes.ChunkReader(), []
    while any(queues):
        chunk = rng.choice([queue for queue in queues if queue]).pop(0)
        assert len(chunk) <= 4096  # Linux may mix longer writes.
        received += reader.feed(chunk)
    for sender, messages in enumerate(by_sender):
        assert [message for origin, message in received if origin == sender] == messages


def test_a_message_that_fills_its_last_chunk_exactly_arrives():
    room = len(chunks_of(bytes(10_000))[0]) - len(chunks_of(b"x")[0]) + 1
    for size in range(room - 40, room + 1):
        assert pipes.ChunkReader().feed(b"".join(chunks_of(pickle.dumps(bytes(size))))) == [bytes(size)]


@pytest.mark.parametrize("stray", [b"text that a trial printed to the wrong descriptor\n", *chunks_of(b"no pickle")])
def test_stray_bytes_cost_no_later_message(stray):
    reader = pipes.ChunkReader()
    assert reader.feed(stray) == []
    assert reader.feed(b"".join(chunks_of(pickle.dumps("result")))) == ["result"]


def test_a_message_past_the_limit_is_dropped_alone(monkeypatch):
    monkeypatch.setattr(pipes, "MESSAGE_LIMIT", 10_000)
    chunks = chunks_of(pickle.dumps(bytes(50_000))) + chunks_of(pickle.dumps("result"))
    assert pipes.ChunkReader().feed(b"".join(chunks)) == ["result"]


def test_a_full_pipe_never_blocks_its_writer_and_loses_nothing(pipe):
    reading, writing = (end.fileno() for end in pipe)
    pipes.unblock(reading, writing)
    writer, reader, received = pipes.FrameWriter(writing), pipes.FrameReader(), []
    messages = [bytes([index]) * 100_000 for index in range(20)]
    for message in messages:
        writer.add(message)
        writer.flush()
    assert writer.waiting == [writing]
    while data := pipes.read_available(reading):
        received += reader.feed(data)
        writer.flush()
    assert received == messages and writer.waiting == []


def test_a_writer_whose_reader_has_gone_waits_for_nothing(pipe):
    reader, file = pipe
    reader.close()
    writer = pipes.FrameWriter(file.fileno())
    writer.add("unheard")
    writer.flush()
    assert writer.waiting == []


def test_silence_is_told_from_a_sender_that_has_gone(pipe):
    reader, writer = pipe
    pipes.unblock(reader.fileno())
    assert pipes.read_available(reader.fileno()) == b"" and not pipes.wait_for([reader.fileno()], -1)
    writer.close()
    assert pipes.wait_for([reader.fileno()], 30) and pipes.read_available(reader.fileno()) is None


def test_reading_one_message_leaves_the_next_and_refuses_half_of_one(pipe):
    reader, writer = pipe
    writer.write(pipes.frame("config") + pipes.frame("spec") + pipes.frame("cut short")[:-1])
    writer.close()
    assert [pipes.read_message(reader.fileno()) for _ in range(2)] == ["config", "spec"]
    with pytest.raises(EOFError):
        pipes.read_message(reader.fileno())
