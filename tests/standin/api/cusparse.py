"""Takes the place of the module `cupyx.cusparse`, as far as making a sparse matrix needs it."""


class MatDescriptor:
    @classmethod
    def create(cls):
        return cls()
