"""Trains a model of 8 blocks on the stand-in for PyTorch.

Usage: python_training.py BATCH_MIB [slow] [leaky] [language [frozen]]

Each block has 4 MiB of weights in its attention and 8 MiB in its MLP. Its attention keeps one batch
of activations, and its MLP two. The weights come from a loader that no rule knows.

A language model also has an embedding and a head, of 4096 rows of 1 KiB. So a copy of its logits,
as floats, is as large as 16 batches. A frozen embedding's output is not kept.
"""

import ctypes
import sys
import time

from torch import Tensor, autograd
from torch.nn.modules.module import Module
from torch.optim.adam import Adam

MIB = 1 << 20
batch = int(sys.argv[1]) * MIB


def checkpoint(name):
    ctypes.CDLL(None).cumemshim_write_report(f"{name}.json".encode())


def load_weights(size, rows=None):
    return Tensor(size, requires_grad=True, rows=rows)


class Attention(Module):
    def forward(self, saved):
        if "slow" in sys.argv:
            time.sleep(0.1)
        saved.append(Tensor(batch))


class Activation(Module):
    def forward(self, saved):
        saved.append(Tensor(batch))


class Mlp(Module):
    def forward(self, saved):
        saved.append(Tensor(batch))
        Activation()(saved)


class Stack(Module):
    def __getattribute__(self, name):
        assert name != "__dict__", "the shim has run the program's code"
        return super().__getattribute__(name)

    def forward(self, saved):
        for child in self._modules.values():
            child(saved)


class Embedding(Module):
    def forward(self, saved):
        if "frozen" not in sys.argv:
            saved.append(Tensor(batch))


class Head(Module):
    def forward(self, saved):
        saved.append(Tensor(16 * batch))


class LanguageModel(Stack):
    def forward(self, saved):
        super().forward(saved)
        for _ in ("log-softmax", "its gradient", "the logits' gradient"):
            saved.append(Tensor(16 * batch))


def make_block():
    return Stack(attention=Attention(load_weights(4 * MIB)), mlp=Mlp(load_weights(8 * MIB)))


def train():
    layers = Stack(**{str(index): make_block() for index in range(8)})
    if "language" in sys.argv:
        first, last = (kind(load_weights(4 * MIB, rows=4096)) for kind in (Embedding, Head))
        model = LanguageModel(embed=first, layers=layers, head=last)
    else:
        model = Stack(layers=layers)
    optimizer = Adam(model.parameters())
    kept = []
    for step in range(100 if "leaky" in sys.argv else 3):
        saved = kept if "leaky" in sys.argv else []
        model(saved)
        autograd.backward(model.parameters(), 3 * MIB)
        del saved
        optimizer.step()
        if step == 0:
            checkpoint("step0")
        for parameter in model.parameters():
            parameter.grad = None


train()
