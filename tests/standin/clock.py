"""A stand-in for `flowstate.clock`, in which time passes only by sleeping, and at once."""


class Clock:
    def __init__(self):
        self.now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds
