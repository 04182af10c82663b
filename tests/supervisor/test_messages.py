"""The messages between a supervisor and its workers, which may be of different releases."""

import socket

from sidework.ipc.channel import Channel
from sidework.ipc.commands import WorkerCommand
from sidework.ipc.messages import Event, decode_command, decode_report


def received(lines, decode):
    sender, receiver = socket.socketpair()
    with sender, receiver:
        sender.sendall(lines)
        return Channel(receiver, decode).receive()


def test_an_unknown_command_does_not_hide_the_ones_after_it():
    commands = received(b'["from a later release",1]\n["go"]\n["hurry"]\n', decode_command)
    assert commands == [None, WorkerCommand.START, WorkerCommand.STOP_NOW]


def test_an_unknown_report_does_not_hide_the_ones_after_it():
    reports = received(b'["from a later release",1]\n["dismissed"]\n', decode_report)
    assert reports == [None, Event.LEAVING]
