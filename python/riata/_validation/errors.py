"""Error messages that locate invalid data by its column, batch or partition."""

from riata._riata import NonFinite
from riata._validation.schema import DataSchema, FeatureNames, describe_column

# The errors of the core that a column can cause.
CORE_ERRORS = (NonFinite, MemoryError)


def translate_non_finite_error(error: NonFinite, feature_names: FeatureNames) -> ValueError:
    """The user-facing error for a NaN, infinity or overflow that the core found."""
    input_name, index, kind = error.args
    column = describe_column(index, feature_names if input_name == "X" else None)
    if kind == "overflow":
        return ValueError(
            f"Input {input_name} has values in {column} so large that their products overflow; rescale it. "
            "(scikit-learn's 'Coordinate descent iterations resulted in non-finite parameter values' "
            "has the same cause.)"
        )
    return ValueError(
        f"Input {input_name} contains {kind} in {column}. Drop those rows or impute the values."
    )


def translate_core_error(error: NonFinite | MemoryError, schema: DataSchema) -> Exception:
    """The user-facing form of one of `CORE_ERRORS`, which names the column that caused it."""
    if isinstance(error, NonFinite):
        return translate_non_finite_error(error, schema.coef_names)
    # NumPy's subclass of MemoryError cannot be built from a message.
    return add_level_count_advice(MemoryError(str(error)), schema)


def add_level_count_advice(error: Exception, schema: DataSchema) -> Exception:
    """Extends a size error to name the column with the most levels, if levels more than double the size."""
    if schema.n_coefs <= 2 * schema.n_features:
        return error
    index = max(schema.categories, key=lambda index: len(schema.categories[index]))
    return type(error)(
        f"{str(error).rstrip('.')}. X has {schema.n_coefs:,} coefficients, because "
        f"{describe_column(index, schema.feature_names)} has {len(schema.categories[index]):,} levels; "
        "merging its rare levels would reduce that."
    )


def add_error_context(error: ValueError | TypeError, location: str) -> Exception:
    """A new error whose message starts with a zero-based ``location``, such as "Batch 3"."""
    error_type = ValueError if isinstance(error, ValueError) else TypeError
    return error_type(f"{location} (counting from 0): {error}")
