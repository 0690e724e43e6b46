"""One tiny checkpoint to compare with transformers, and the mistakes that must fail that."""

from dataclasses import dataclass, field

from tests.oracle import checkpoints


@dataclass
class Case:
    settings: dict = field(default_factory=dict)
    edit: dict = field(default_factory=dict)  # to config.json, for forms that are no longer written
    # Each must fail the comparison. It is an edit, or a function that changes transformers' model.
    misreadings: list = field(default_factory=list)
    shard_size: str = "1GB"
    flags: tuple = ()
    ranks: int = 1  # the CPU also runs it on this many

    def write(self, folder):
        checkpoints.write(folder, checkpoints.TINY | self.settings, max_shard_size=self.shard_size)
        assert (folder / "model.safetensors.index.json").exists() == (self.shard_size != "1GB")
        checkpoints.config_edit(folder, self.edit)
        return folder


def filled(value, *endings):
    """For each ending, a misreading in which the tensors with such names hold only `value`."""

    def misreading_of(ending):
        def fill(model):
            tensors = checkpoints.stored_tensors(model)
            for name in filter(lambda it: it.endswith(ending), tensors):
                tensors[name].data.fill_(value)

        fill.__name__ = f"{ending} = {value}"
        return fill

    return [misreading_of(ending) for ending in endings]


def with_attribute(name, value):
    """A misreading that sets an attribute in every module that has it."""

    def assign(model):
        for module in list(model.modules()):
            if hasattr(module, name):
                setattr(module, name, value)

    assign.__name__ = f"{name} = {value}"
    return assign
