"""An engine's process: set up, say so, wait for the word, run the query once, report, and leave."""

import json
import os
import sys
import time
from decimal import Decimal
from pkgutil import resolve_name


def main() -> None:
    # Engines print too, so the reports get standard output to themselves.
    reports = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    reader, endpoint, arguments = sys.argv[1:]
    try:
        query = resolve_name(reader)(endpoint, **json.loads(arguments))
        print("{}", file=reports)
        if sys.stdin.readline():
            cpu, began = time.process_time(), time.monotonic()
            answer = query()
            report = {"began": began, "ended": time.monotonic(), "cpu": time.process_time() - cpu}
            print(json.dumps({**report, "answer": answer}, default=_plain), file=reports)
    except Exception as error:
        print(json.dumps({"error": f"{type(error).__name__}: {error}"[:500]}), file=reports)
    os._exit(0)


def _plain(value: object) -> object:
    return float(value) if isinstance(value, Decimal) else str(value)


if __name__ == "__main__":
    main()
