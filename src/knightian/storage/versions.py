"""Saved files of earlier versions, as the current one."""

from typing import Any

import numpy as np

from knightian.storage.values import expect, write_array


def upgraded(document: dict[str, Any]) -> dict[str, Any]:
    """The solution in a file, with the keys of the current version."""
    stored = {key: value for key, value in document.items() if key not in ("format", "version")}
    return _solution_2(stored) if document["version"] == 1 else stored


def _solution_2(stored: dict[str, Any]) -> dict[str, Any]:
    bayes = stored["bayes"]
    if bayes is not None and "failure" not in bayes:
        bayes = _solution_2(bayes)
    return stored | {"labels": {}, "method": None, "rule": _rule_2(stored["rule"]), "bayes": bayes}


def _rule_2(rule: dict[str, Any]) -> dict[str, Any]:
    source = {"source": _rule_2(rule["source"])} if rule["kind"] == "carried" else {}
    return rule | source | {"actions": {k: _action_2(a) for k, a in rule["actions"].items()}}


def _action_2(action: dict[str, Any]) -> dict[str, Any]:
    if action["kind"] == "choice":
        return action
    whole = np.full(len(action["low"]["values"]), expect(action["integer"], bool))
    return {key: value for key, value in action.items() if key != "names"} | {
        "integer": write_array(whole.reshape(action["low"]["shape"])),
        "labels": [] if action["names"] is None else [action["names"]],
    }
