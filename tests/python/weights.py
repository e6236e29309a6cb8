"""A trainer of random 16-bit weights, and its readers, for processes to run."""

import hashlib
import time

import numpy as np

import towline

LAYERS = 16


class Model:
    """Its agent takes only `tcp`, as if it were on another machine."""

    def __init__(self, name, size):
        self.agent = towline.Agent(name, routes="tcp")
        self.values = np.ones((LAYERS, size // LAYERS // 8192, 4096), np.uint16)
        self.tensors = self.describe()

    def describe(self):
        return self.agent.tensors({f"layers.{i}.w": w for i, w in enumerate(self.values)})

    def digest(self):
        return hashlib.sha256(self.values).digest()


class Trainer(Model):
    def __init__(self, size):
        super().__init__("trainer", size)
        self.rng = np.random.default_rng(1)
        self.values[:] = self.rng.integers(1 << 16, size=self.values.shape, dtype=np.uint16)

    def train(self, part=0.02):
        """Gives this part of the elements, chosen at random, other random values."""
        flat = self.values.ravel()
        chosen = self.rng.choice(flat.size, int(flat.size * part), replace=False)
        flat[chosen] ^= self.rng.integers(1, 1 << 16, len(chosen), np.uint16)

    def publish(self):
        """Gives the seconds that it took."""
        start = time.monotonic()
        self.version = self.tensors.publish()
        return time.monotonic() - start

    def churn(self):
        """Publishes for ever, with each element set to the version."""
        while True:
            self.values[:] = self.version + 1
            self.publish()
            time.sleep(0.02)

    def churn_until_reserved(self, second):
        """Likewise, and for a second set too, until a publish has had to wait."""
        while True:
            self.values[:] = self.version + 1
            try:
                self.version = self.tensors.publish(timeout=0.2)
            except TimeoutError:
                return
            second.publish()
            time.sleep(0.02)

    def outgrow(self, version):
        deadline = time.monotonic() + 30
        while self.version <= version:
            assert time.monotonic() < deadline
            time.sleep(0.01)


class Reader(Model):
    """All have one name, as replicas may."""

    def __init__(self, size, blob):
        super().__init__("reader", size)
        self.source = self.agent.attach(blob)

    def start(self, **how):
        self.started = time.monotonic()
        self.pull = self.agent.pull(self.tensors, self.source, **how)

    def reach(self, part):
        while (progress := self.pull.progress()).moved_bytes < part * progress.bytes:
            assert not self.pull.done()
            time.sleep(0.001)

    def finish(self):
        """Gives the seconds since the start."""
        self.pull.wait(120)
        return time.monotonic() - self.started
