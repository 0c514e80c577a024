"""What every table's description starts from. Migrations create the tables; queries use these descriptions."""

import sqlalchemy as sa

metadata = sa.MetaData()


def key(name: str, kind: type[sa.types.TypeEngine] = sa.BigInteger) -> sa.Column:
    return sa.Column(name, kind, primary_key=True, autoincrement=False)


def texts(*names: str) -> list[sa.Column]:
    return [sa.Column(name, sa.Text) for name in names]


def integers(*names: str, kind: type[sa.Integer] = sa.BigInteger) -> list[sa.Column]:
    return [sa.Column(name, kind) for name in names]
