package rules

// Effect is what a write does beyond its own object.
type Effect string

// The effects.
const (
	// Restart replaces running pods.
	Restart Effect = "Restart"
	// ScaleDown removes running pods.
	ScaleDown Effect = "ScaleDown"
	// DeleteData deletes a volume, its claim, a Namespace or a CustomResourceDefinition.
	DeleteData Effect = "DeleteData"
)
