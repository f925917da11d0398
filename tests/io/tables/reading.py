"""The two columns that most tests of tables read."""

from persuade.io.tables.table import Column, Scan, Table

P, Y = Column("p", "probability"), Column("y", "outcome")


def read(paths, columns=(P, Y), **options):
    return [values.tolist() for values in Scan(Table(paths, **options), columns).read()]
