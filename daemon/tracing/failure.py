"""The one way in which a capture fails."""


class CaptureFailed(Exception):
    def __init__(self, reason: str, remedy: str) -> None:
        super().__init__(f"{reason}: {remedy}")
        self.reason, self.remedy = reason, remedy


def job_ended() -> CaptureFailed:
    return CaptureFailed(
        "the process ended before its trace was complete", "trace a job that is still running"
    )
