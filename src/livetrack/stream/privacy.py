"""Withholding of free text from a stream that any user of the computer can subscribe to.

Notes, errors and notices can contain the name of a sample or a path. They are replaced, and sent
encrypted with the `message_key` of the run's ticket. Text is private unless it is listed here.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from nacl.exceptions import CryptoError
from nacl.secret import SecretBox

from livetrack.errors import InputError
from livetrack.stream.messages import EventMessage, FindingMessage, PrivateData, StatusMessage
from livetrack.stream.ticket import TicketFile, read_ticket

TextMessage = EventMessage | StatusMessage | FindingMessage
"""The messages that can have free text."""

WITHHELD_TEXT = "This text is shown only to a subscriber with the run's key."

_PUBLIC_MESSAGE_KINDS = frozenset(
    {
        *("gap", "overload", "recovered", "paused", "halted", "resumed", "stopped"),
        *("recording_started", "recording_stopped", "follow_started", "survey_started"),
        *("rule_fired", "rule_ended", "rules_changed"),
    }
)
_PUBLIC_DETAIL_KEYS = frozenset({"rule", "action", "channel", "outcome", "decided_at"})


def withhold_private_text(message: TextMessage, ticket: TicketFile | None) -> TextMessage:
    """Return a message for any subscriber. Without a ticket, the private text is discarded."""
    public_values: dict[str, Any] = {}
    if isinstance(message, EventMessage):
        public_values["details"] = _remove_text(message.details)
        if message.kind not in _PUBLIC_MESSAGE_KINDS:
            public_values["message"] = WITHHELD_TEXT
    elif message.fault is not None:
        public_values["fault"] = WITHHELD_TEXT
    private_values = {
        key: getattr(message, key)
        for key, value in public_values.items()
        if value != getattr(message, key)
    }
    if not private_values:
        return message
    if ticket is not None:
        box = SecretBox(bytes.fromhex(ticket.contents.message_key))
        ciphertext = bytes(box.encrypt(msgspec.msgpack.encode(private_values)))
        public_values["private"] = PrivateData(ticket=str(ticket.path), data=ciphertext)
    return msgspec.structs.replace(message, **public_values)


class PrivateTextReader:
    """Restores the withheld text for a user who can read the run's ticket."""

    def __init__(self) -> None:
        self._ticket_path: str | None = None
        self._box: SecretBox | None = None

    def restore_text(self, message: TextMessage) -> TextMessage:
        """Return the original message, or `message` itself if there is no key for it."""
        if isinstance(message, StatusMessage):  # The ticket is deleted when the run ends.
            self._load_key(message.command_ticket)
        if message.private is msgspec.UNSET:
            return message
        self._load_key(message.private.ticket)
        if self._box is not None:
            with suppress(CryptoError):
                values = msgspec.msgpack.decode(self._box.decrypt(message.private.data))
                return msgspec.structs.replace(message, private=msgspec.UNSET, **values)
        return message

    def _load_key(self, ticket_path: str | None) -> None:
        if ticket_path is not None and ticket_path != self._ticket_path:
            self._ticket_path, self._box = ticket_path, None
            with suppress(InputError, ValueError):
                self._box = SecretBox(bytes.fromhex(read_ticket(Path(ticket_path)).message_key))


def _remove_text(value: object) -> object:
    """Return nested values with None for each string, except those of `_PUBLIC_DETAIL_KEYS`."""
    if isinstance(value, dict):
        return {
            key: item
            if key in _PUBLIC_DETAIL_KEYS and isinstance(item, str)
            else _remove_text(item)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_remove_text(item) for item in value]
    return None if isinstance(value, str) else value
