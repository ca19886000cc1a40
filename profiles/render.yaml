# Without a count, nothing exists until it is asked for.
name: render
type: [A10-8Q, P40-8Q, V100-8Q, T4-8Q]
limit: 6
