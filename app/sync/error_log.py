"""Logging trouble with the panel once, not at every read."""

import structlog

log = structlog.get_logger()


class ErrorLog:
    def __init__(self) -> None:
        self._logged: set[str] = set()
        self._full_reads_fail = False

    def poll_failed(self, error: Exception) -> None:
        self._log_once(str(error))

    def full_read_failed(self, error: Exception) -> None:
        self._full_reads_fail = True
        self._log_once(str(error))

    def poll_succeeded(self) -> None:
        if self._logged and not self._full_reads_fail:
            self._logged.clear()
            log.info("The panel can be read again.")

    def full_read_succeeded(self) -> None:
        self._full_reads_fail = False
        self.poll_succeeded()  # It opens with one.

    def _log_once(self, problem: str) -> None:
        if problem not in self._logged:
            self._logged.add(problem)
            log.error(problem)
