"""Holds what the sockets received against the model."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from loadtest.generator.model import Integers, Model
from loadtest.generator.wire import message_number
from loadtest.measuring.machine import require


@dataclass
class Faults:
    lost: int = 0
    duplicated: int = 0  # this and the next two are found on the sample
    wrong: int = 0
    reordered: int = 0
    surplus: int = 0  # on a counted socket, where a duplicate and a wrong delivery look alike
    dropped: int = 0  # sockets

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def require_none(self) -> None:
        require(not self, f"Delivery went wrong: {self}")


@dataclass(frozen=True)
class Checked:
    faults: Faults
    messages: Integers  # of each rightful delivery to the sample, its message's place in the schedule
    arrivals: NDArray[np.float64]  # and when it came


def check(
    model: Model, drawn: Integers, first_number: int, counts: Integers, frames: dict[int, list[tuple[float, bytes]]]
) -> Checked:
    excess = np.delete(counts - model.counts_owed(drawn), list(frames))
    faults = Faults(lost=int(-excess[excess < 0].sum()), surplus=int(excess[excess > 0].sum()))
    messages, arrivals = [], []
    for socket, payloads in frames.items():
        owed = set(model.messages_owed(drawn, socket).tolist())
        missing, latest = set(owed), 0
        for arrival, payload in payloads:
            if (number := message_number(payload, model.workload.data_bytes)) is None:
                continue
            place = number - first_number
            if place in missing:
                missing.remove(place)
                faults.reordered += place < latest and not model.workload.chat  # different senders have no order
                latest = place
                messages.append(place)
                arrivals.append(arrival)
            elif place in owed:
                faults.duplicated += 1
            else:
                faults.wrong += 1
        faults.lost += len(missing)
    return Checked(faults, np.array(messages, np.int64), np.array(arrivals))
