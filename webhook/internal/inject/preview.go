package inject

import (
	"errors"

	corev1 "k8s.io/api/core/v1"

	"ctrlmesh.dev/ctrlmesh/internal/preview"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

// readPreview notes whether the pod is a copy made by `ctrlmesh preview`, and refuses one that could not be isolated.
func (m *mesher) readPreview(annotations object) error {
	if m.preview = text(annotations, preview.Annotation); m.preview == "" {
		return nil
	}
	spec, err := preview.ParseSpec(m.preview)
	if err == nil && !m.iptables && !spec.AllowOutbound {
		return errors.New("without iptables, a preview copy cannot be kept from calling other systems, nor from going around its sidecar: if that is safe, give --allow-outbound")
	}
	return err
}

// asPreview puts the mode into a container's own spec, where no later edit of the pod can change it. The sidecar gets
// another command, so that an older image fails rather than run a live operator.
func (m *mesher) asPreview(c *corev1.Container) {
	c.Env = append(c.Env, corev1.EnvVar{Name: preview.Env, Value: rules.AsVariable(m.preview)})
	if c.RestartPolicy != nil {
		c.Command = []string{proxyCommand, "preview"}
	}
}
