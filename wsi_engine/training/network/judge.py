"""The judge: the first layers of DINOv2-small on coarse tokens."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from wsi_engine.training.network.architecture import normalize
from wsi_engine.training.network.atlas import CELL_PIXELS
from wsi_engine.training.network.crops import SIDE

WIDTH, HEADS, PATCH = 384, 6, 14  # of DINOv2-small
DESCRIPTOR_LENGTH = 16
DROPPED_PATHS = 0.1
PRETRAINED_NAMES = {
    "norm1": "norm1",
    "norm2": "norm2",
    "projection": "attention.output.dense",
    "expand": "mlp.fc1",
    "contract": "mlp.fc2",
}


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH, 1e-6), nn.LayerNorm(WIDTH, 1e-6)
        self.qkv, self.projection = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.expand, self.contract = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        self.scale1, self.scale2 = (nn.Parameter(torch.full([WIDTH], 0.1)) for _ in range(2))

    def forward(self, tokens: Tensor) -> Tensor:
        heads = self.qkv(self.norm1(tokens)).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        tokens = tokens.addcmul(self.projection(attended), self._gate(tokens, self.scale1))
        change = self.contract(functional.gelu(self.expand(self.norm2(tokens))))
        return tokens.addcmul(change, self._gate(tokens, self.scale2))

    def _gate(self, tokens: Tensor, scale: Tensor) -> Tensor:
        """Return a branch's scale. In training it is zero for some crops."""
        return scale * functional.dropout(tokens.new_ones(len(tokens), 1, 1), DROPPED_PATHS, self.training)


class Judge(nn.Module):
    """A window of SIDE pixels of 1 µm to two logits every 6 µm: epithelium, and cancer if epithelium."""

    def __init__(self, *, layers: int, token_um: int) -> None:
        super().__init__()
        self.token, self.tokens_across, self.cells = token_um, SIDE // token_um, math.ceil(token_um / CELL_PIXELS)
        self.embedding = nn.Conv2d(3, WIDTH, PATCH, PATCH)
        self.positions = nn.Parameter(0.02 * torch.randn(1, self.tokens_across**2, WIDTH))
        self.summary = nn.Parameter(torch.zeros(1, 1, WIDTH))
        self.blocks = nn.Sequential(*(Block() for _ in range(layers)))
        self.norm = nn.LayerNorm(WIDTH, 1e-6)
        self.spread = nn.Linear(WIDTH, self.cells**2 * DESCRIPTOR_LENGTH)
        self.head = nn.Conv2d(DESCRIPTOR_LENGTH, 2, 1)
        for values in self.spread.parameters():  # a token's cells start alike
            values.data = values.data[:DESCRIPTOR_LENGTH].repeat_interleave(self.cells**2, 0)
        lines = torch.eye(token_um)[None, None]
        resize = functional.interpolate(lines, (PATCH, token_um), mode="bicubic", antialias=True)[0, 0]
        self.register_buffer("resize", resize, persistent=False)

    def start_from(self, weights: Mapping[str, Tensor]) -> None:
        """Take the weights of DINOv2-small, under the names that Hugging Face gives them."""
        positions = weights["embeddings.position_embeddings"].float()
        grid = positions[:, 1:].unflatten(1, (math.isqrt(positions.shape[1]), -1)).permute(0, 3, 1, 2)
        grid = functional.interpolate(grid, self.tokens_across, mode="bicubic")
        own = {"positions": grid.flatten(2).mT, "summary": weights["embeddings.cls_token"] + positions[:, :1]}
        for kind in ("weight", "bias"):
            own[f"embedding.{kind}"] = weights[f"embeddings.patch_embeddings.projection.{kind}"]
        for index in range(len(self.blocks)):
            layer, block = f"encoder.layer.{index}", f"blocks.{index}"
            own |= {f"{block}.scale{step}": weights[f"{layer}.layer_scale{step}.lambda1"] for step in (1, 2)}
            for kind in ("weight", "bias"):
                own |= {
                    f"{block}.{new}.{kind}": weights[f"{layer}.{old}.{kind}"] for new, old in PRETRAINED_NAMES.items()
                }
                parts = [weights[f"{layer}.attention.attention.{part}.{kind}"] for part in ("query", "key", "value")]
                own[f"{block}.qkv.{kind}"] = torch.cat(parts)
        self.load_state_dict(self.state_dict() | own)

    def token_weights(self) -> Tensor:
        """Return the embedding, with the resizing of a token to DINOv2's patch folded in: (WIDTH, 3, token, token)."""
        return self.resize.T @ self.embedding.weight @ self.resize

    def encode(self, embedded: Tensor) -> Tensor:
        """Turn embedded tokens (crop, token, WIDTH) into descriptors (crop, descriptor, row, column)."""
        tokens = torch.cat([self.summary.expand(len(embedded), -1, -1), embedded + self.positions], 1)
        spread = self.spread(self.norm(self.blocks(tokens)[:, 1:])).relu()
        cells = functional.pixel_shuffle(spread.transpose(1, 2).unflatten(2, (self.tokens_across, -1)), self.cells)
        return functional.avg_pool2d(cells, 3, 1, 1, count_include_pad=False)  # or outlines would show the tokens

    def forward(self, rgb: Tensor) -> Tensor:
        squares = normalize(rgb).unflatten(3, (-1, self.token)).unflatten(2, (-1, self.token))
        pixels = squares.permute(0, 2, 4, 1, 3, 5).flatten(3).flatten(1, 2)
        descriptors = self.encode(functional.linear(pixels, self.token_weights().flatten(1), self.embedding.bias))
        return functional.interpolate(self.head(descriptors), SIDE // CELL_PIXELS, mode="bilinear")

    def learning_rates(self, encoder: float, decoder: float) -> dict[nn.Parameter, float]:
        """Return each parameter's rate. Earlier layers learn more slowly, and keep more of what they knew."""
        rates = dict.fromkeys(self.parameters(), encoder * 0.85 ** len(self.blocks))
        for depth, block in enumerate(reversed(self.blocks)):
            rates |= dict.fromkeys(block.parameters(), encoder * 0.85**depth)
        return rates | {value: decoder for part in (self.norm, self.spread, self.head) for value in part.parameters()}
