"""Making mutants: copies of a function's source with one small change each."""

import ast
import copy
import itertools

_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.RShift, ast.LShift)
_COMPARISONS = [
    (ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq),
    (ast.In, ast.NotIn),
    (ast.Is, ast.IsNot),
]
# A name or a string in one of these groups is replaced by each of the others.
_FUNCTIONS = [
    ("min", "max"),
    ("all", "any"),
    ("round", "int", "np.floor", "np.ceil", "np.round", "qlab.quant.round_to_whole"),
    ("np.minimum", "np.maximum"),
    ("np.sum", "np.mean", "np.max"),
    ("np.log10", "np.log", "np.log2"),
    ("np.int32", "np.int16", "np.int8", "np.uint8"),
    ("abs", "np.abs", "np.sign", "np.negative"),
]
_ATTRIBUTES = [("min", "max", "mean", "sum"), ("inputs", "outputs"), ("scale", "zero_point")]
_STRINGS = [
    ("<", "<=", ">", ">=", "==", "!="),
    ("none", "relu", "relu6"),
    ("mul", "add", "sub"),
    ("dequantize", "less", "split", "reshape", "add"),
    ("float32", "int32", "int8", "bool"),
]


def mutants_of(source):
    """Give the source of every mutant, each once. Decorators and signatures stay as they are."""
    tree = ast.parse(source)
    original, function = ast.unparse(tree), tree.body[0]
    variables = {argument.arg for argument in function.args.args} | {
        node.id
        for node in ast.walk(function)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    }
    found = {}
    for node in [node for statement in function.body for node in ast.walk(statement)]:
        for replacement in _replacements(node, sorted(variables)):
            # deepcopy takes what is in its memo as the copy of that node.
            found[ast.unparse(copy.deepcopy(tree, {id(node): replacement}))] = None
    return [text for text in found if text != original]


def _changed(node, **fields):
    return type(node)(**{**dict(ast.iter_fields(node)), **fields})


def _expression(text):
    return ast.parse(text, mode="eval").body


def _others(value, groups):
    return [other for group in groups if value in group for other in group if other != value]


def _replacements(node, variables):
    if isinstance(getattr(node, "ctx", None), ast.Store):
        return
    if isinstance(node, ast.stmt):
        yield ast.Pass()
    if isinstance(node, ast.Name | ast.Attribute):
        yield from map(_expression, _others(ast.unparse(node), _FUNCTIONS))
    match node:
        case ast.BinOp(left, _, right):
            yield from (_changed(node, op=op()) for op in _ARITHMETIC)
            yield from (left, right, _changed(node, left=right, right=left))
        case ast.AugAssign():
            yield from (_changed(node, op=op()) for op in _ARITHMETIC)
        case ast.Compare(ops=[op]):
            yield from (_changed(node, ops=[other()]) for other in _others(type(op), _COMPARISONS))
            yield from (ast.Constant(True), ast.Constant(False))
        case ast.BoolOp(op, values):
            yield _changed(node, op=ast.Or() if isinstance(op, ast.And) else ast.And())
            yield from values
        case ast.UnaryOp(operand=inner) | ast.Subscript(value=inner):
            yield inner
        case ast.IfExp(_, body, orelse):
            yield from (body, orelse)
        case ast.Constant(bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(int(n)):
            numbers = (n + 1, n - 1, n + 0.1, n - 0.1, 2 * n, n // 2, 10 * n, -n, 0)
            yield from (_expression(repr(number)) for number in numbers)
        case ast.Constant(str(text)):
            yield from map(ast.Constant, _others(text, _STRINGS))
        case ast.Name(name) if name in variables:
            yield from map(_expression, variables)
            yield from map(_expression, (f"-{name}", f"abs({name})", f"{name} + 1", f"{name} - 1"))
        case ast.Attribute(attr=name):
            yield from (_changed(node, attr=other) for other in _others(name, _ATTRIBUTES))
        case ast.Call(function, arguments, keywords):
            yield from (each for each in arguments if not isinstance(each, ast.Starred))
            if isinstance(function, ast.Attribute):
                yield function.value
            yield from (_changed(node, args=fewer) for fewer in _rearranged(arguments))
            yield from (_changed(node, keywords=fewer) for fewer in _rearranged(keywords))
        case ast.List(items) | ast.Tuple(items):
            yield from (_changed(node, elts=fewer) for fewer in _rearranged(items))


def _rearranged(items):
    """Yield the items backwards, and then without each one in turn."""
    yield items[::-1]
    yield from (items[:i] + items[i + 1 :] for i in range(len(items)))


class _Bounded(ast.NodeTransformer):
    """Make endless loops and enormous powers raise, without looking at the clock."""

    def visit_While(self, node):
        self.generic_visit(node)
        node.test = ast.BoolOp(ast.And(), [_expression("_turn(_turns)"), node.test])
        return [ast.parse("_turns = _count()").body[0], node]

    def visit_BinOp(self, node):
        self.generic_visit(node)
        if isinstance(node.op, ast.Pow | ast.LShift):
            node.right = ast.Call(_expression("_small"), [node.right], [])
        return node


def _turn(turns):
    if next(turns) > 200:
        raise RuntimeError("the loop does not end")
    return True


def _small(exponent):
    if isinstance(exponent, int) and exponent > 200:
        raise OverflowError("the power is enormous")
    return exponent


def define(source, name, names):
    """Run a mutant's source among `names`, and give the function that it defines."""
    space = {**names, "_turn": _turn, "_count": itertools.count, "_small": _small}
    exec(ast.unparse(_Bounded().visit(ast.parse(source))), space)
    return space[name]
