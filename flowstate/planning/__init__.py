"""Planning: a selection and a function go in, and groups of changes come out, by the rules of Flow's accessors."""
