"""A real one-layer Llama whose weights are set so that it says given texts.

A script maps cues to replies. A cue is any text in the prompt, and "" is in every prompt. Of the
cues that a prompt holds, the one that comes last in the script picks the reply:

    {"": "Hello.", "Paris": call("weather", city="Paris"), "sunny": "It is warm."}

A reply is cut into tokens that no prompt encodes to. Cues, and tokens that occur once in the whole
script, are anchors, and have rising ranks. Attention finds the highest rank in the context, and the
MLP is a table from that rank and the last token to the next token. Sampling changes nothing at any
usual temperature. If a mask forbids the script's next token, what follows is arbitrary.
"""

import json
import re
from collections import Counter

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

TEMPLATE = """\
{%- if tools %}<|im_start|>system
Tools:{% for tool in tools %} {{ tool | tojson }}{% endfor %}<|im_end|>
{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{% if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}
{{- message.content or '' }}
{%- for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% if enable_thinking is false %}<think></think>{% endif %}{% endif %}"""
THINK_END = "</think>"
MARKERS = ("<think>", THINK_END, "<tool_call>", "</tool_call>")
END = "<|im_end|>"
SPECIAL = ("<|im_start|>", END)

# The residual holds a constant, and then four numbers in binary.
BITS = 12
TOKEN, RANK, ANCHOR, NEXT = (slice(1 + i * BITS, 1 + (i + 1) * BITS) for i in range(4))
HIDDEN = 64
HEAD = 32
CONSTANT = 1e5  # so large that a norm only scales, and the same for every token
UNROTATED = HEAD // 2 - 1  # the dimension that RoPE turns most slowly
MARGIN = 60  # between the best score or logit and the next


def call(name, /, **arguments):
    """A tool call as TEMPLATE writes it."""
    text = json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)
    return f"<tool_call>\n{text}\n</tool_call>"


def pieces_cut(reply, markers, width):
    marker = "|".join(map(re.escape, sorted(markers, key=len, reverse=True)))
    return re.findall(rf"{marker}|(?:(?!{marker}).){{1,{width}}}", reply, re.S)


def tokenizer_make(pieces, added, special):
    """Gives it with the id of each of those texts."""
    level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    spelt = {piece: level.pre_tokenize_str(piece)[0][0] for piece in pieces}
    spelt |= {text: text for text in (*added, *special)}
    tokens = dict.fromkeys([*sorted(level.alphabet()), *spelt.values()])
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, []))
    tokenizer.pre_tokenizer = level
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_tokens(list(added))
    tokenizer.add_special_tokens(list(special))
    return tokenizer, {text: tokenizer.token_to_id(token) for text, token in spelt.items()}


def table_make(replies, ranks):
    """{(the highest rank, the last piece or None for any other): the next piece}"""
    table = {}

    def add(rank, last, pieces):
        for piece in pieces:
            if table.setdefault((rank, last), piece) != piece:
                raise ValueError(f"the script repeats itself after {last!r}: try another width")
            rank, last = max(rank, ranks.get(piece, 0)), piece

    for cue, pieces in replies.items():
        add(ranks.get(cue, 0), None, pieces)
        if THINK_END in pieces:  # a prompt that ends the thought gets the rest of the reply
            add(ranks.get(cue, 0), THINK_END, pieces[pieces.index(THINK_END) + 1 :])
    return table


def bits(number):
    return np.asarray(number)[..., None] >> np.arange(BITS) & 1


def attention_make():
    """Copies the highest RANK to ANCHOR."""
    query, key, value = np.zeros((3, HEAD, HIDDEN))
    query[UNROTATED, 0] = MARGIN * HEAD**0.5 / CONSTANT
    key[UNROTATED, RANK] = 2 ** np.arange(BITS)
    value[:BITS, RANK] = np.eye(BITS)
    output = np.zeros((HIDDEN, HEAD))
    output[ANCHOR, :BITS] = np.eye(BITS)
    return {"q_proj": query, "k_proj": key, "v_proj": value, "o_proj": output}


def mlp_make(table, ids):
    """A neuron fires when every bit of its row of the table matches, and writes NEXT."""
    gate, up, down = np.zeros((3, -(-len(table) // 32) * 32, HIDDEN))
    for row, ((rank, last), piece) in enumerate(table.items()):
        gate[row, ANCHOR] = 2 * bits(rank) - 1
        if last:
            gate[row, TOKEN] = 2 * bits(ids[last]) - 1
        gate[row, 0] = (0.5 - (gate[row] > 0).sum()) / CONSTANT
        up[row, 0] = 1 / CONSTANT
        # A row that names the last token outweighs the row for any token.
        down[row, NEXT] = (2 * bits(ids[piece]) - 1) * (2 if last else 1)
    return {"gate_proj": gate * MARGIN, "up_proj": up, "down_proj": down.T}


def tensors_make(size, ids, ranks, table):
    embedding, head = np.zeros((2, size, HIDDEN))
    embedding[:, 0] = CONSTANT
    embedding[:, TOKEN] = bits(range(size))
    for text, rank in ranks.items():
        embedding[ids[text], RANK] = bits(rank)
    head[:, NEXT] = 2 * bits(range(size)) - 1
    norm = np.full(HIDDEN, CONSTANT / HIDDEN**0.5)
    layer = {"input_layernorm": norm, "post_attention_layernorm": norm}
    layer |= {f"self_attn.{name}": matrix for name, matrix in attention_make().items()}
    layer |= {f"mlp.{name}": matrix for name, matrix in mlp_make(table, ids).items()}
    tensors = {"model.embed_tokens": embedding, "model.norm": norm, "lm_head": head}
    tensors |= {f"model.layers.0.{name}": tensor for name, tensor in layer.items()}
    return {f"{name}.weight": np.ascontiguousarray(t, np.float32) for name, t in tensors.items()}


def write(folder, script, template=TEMPLATE, markers=MARKERS, special=SPECIAL, end=END, width=5):
    """Each of `markers` and `special` is one token, and `end` follows every reply. Other tokens
    have up to `width` characters."""
    special = dict.fromkeys([*special, end])
    whole = [*markers, *special]
    replies = {cue: [*pieces_cut(reply, whole, width), end] for cue, reply in script.items()}
    counts = Counter(piece for pieces in replies.values() for piece in pieces)
    cues = [cue for cue in script if cue]
    once = [p for p, n in counts.items() if n == 1 and len(p) > 1 and p not in (*whole, *cues)]
    ranks = {text: rank for rank, text in enumerate([*cues, *once], 1)}
    tokenizer, ids = tokenizer_make(counts, [*markers, *cues], special)
    size = tokenizer.get_vocab_size()
    assert size <= 2**BITS, "the script is too long"
    tensors = tensors_make(size, ids, ranks, table_make(replies, ranks))

    config = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "dtype": "float32"}
    config |= {"num_hidden_layers": 1, "num_attention_heads": 1, "head_dim": HEAD}
    config |= {"hidden_size": HIDDEN, "vocab_size": size, "eos_token_id": ids[end]}
    config |= {"intermediate_size": len(tensors["model.layers.0.mlp.up_proj.weight"])}
    config |= {"max_position_embeddings": 32768, "rope_theta": 1e12, "tie_word_embeddings": False}
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    chat = {"chat_template": template, "bos_token": "", "eos_token": end}
    (folder / "tokenizer_config.json").write_text(json.dumps(chat))
    tokenizer.save(str(folder / "tokenizer.json"))
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder
