"""Trains a model of 8 blocks on the stand-in for PyTorch.

Usage: python_training.py BATCH_MIB [slow] [leaky]

Each block has 4 MiB of weights in its attention and 8 MiB in its MLP. Its attention keeps one batch
of activations, and its MLP two. The weights come from a loader that no rule knows.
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


def load_weights(size):
    return Tensor(size, requires_grad=True)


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


def make_block():
    return Stack(attention=Attention(load_weights(4 * MIB)), mlp=Mlp(load_weights(8 * MIB)))


def train():
    model = Stack(layers=Stack(**{str(index): make_block() for index in range(8)}))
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
