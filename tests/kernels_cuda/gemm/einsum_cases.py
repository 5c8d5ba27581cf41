from tests.cases.table import case


@case({"n": 2, "h": 3, "w": 8}, {"n": 1, "h": 1, "w": 5})
def masks_from_queries(g):
    return g.Einsum(g.input("n", 5, 16), g.input("n", 16, "h", "w"), equation="bqc, bchw -> bqhw")


@case({"n": 3})
def ellipsis_and_implicit_output(g):
    return g.Einsum(g.input("n", 4, 16), g.normal(8, 16), equation="...zk,ak")


@case({"n": 3}, launches=1)
def one_input_is_a_view(g):
    return g.Neg(g.Einsum(g.input("n", 4, 5), equation="ijk->kij"))


@case({"t": 5}, launches=1)
def outer_product(g):
    return g.Einsum(g.input("t"), g.normal(8), equation="i,j->ji")


@case({}, host_ops=("Einsum",))
def diagonal(g):
    return g.Einsum(g.input(4, 4), equation="ii->i")
