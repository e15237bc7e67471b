package validate

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"ctrlmesh.dev/ctrlmesh/internal/election"
)

const (
	// maxReviews keeps the check within the webhook's timeout.
	maxReviews      = 256
	parallelReviews = 8
)

// access is something that a config lets the mesh do, or decide who does.
type access struct {
	authorizationv1.ResourceAttributes
	path *field.Path
}

func neededAccess(lock election.Lock, resources []listedResource) []access {
	var needed []access
	for _, r := range resources {
		needed = append(needed, access{authorizationv1.ResourceAttributes{Verb: "patch", Group: r.Group, Resource: r.Resource}, r.path})
	}
	if lock.Kind == election.None {
		return needed
	}
	resource := lock.Kind.Resource()
	update := authorizationv1.ResourceAttributes{Verb: "update", Group: resource.Group, Resource: resource.Resource, Namespace: lock.Namespace, Name: lock.Name}
	return append(needed, access{update, field.NewPath("spec", "leaderElection")})
}

// checkAuthor keeps a config from lending the manager's permissions to someone who lacks them.
func (v *ShardingConfigs) checkAuthor(ctx context.Context, user authenticationv1.UserInfo, needed []access, found *verdict) error {
	if len(needed) > maxReviews {
		found.problems = append(found.problems, field.Forbidden(field.NewPath("spec", "resources"),
			fmt.Sprintf("its groups and resources make more than %d pairs: give each group an entry of its own", maxReviews-1)))
		return nil
	}
	extra := map[string]authorizationv1.ExtraValue{}
	for key, values := range user.Extra {
		extra[key] = authorizationv1.ExtraValue(values)
	}
	reviews := make([]authorizationv1.SubjectAccessReview, len(needed))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelReviews)
	for i := range needed {
		reviews[i].Spec = authorizationv1.SubjectAccessReviewSpec{
			User: user.Username, UID: user.UID, Groups: user.Groups, Extra: extra, ResourceAttributes: &needed[i].ResourceAttributes,
		}
		group.Go(func() error { return v.Writer.Create(ctx, &reviews[i]) })
	}
	if err := group.Wait(); err != nil {
		return fmt.Errorf("check the permissions of %s: %w", user.Username, err)
	}
	for i, a := range needed {
		if reviews[i].Status.Allowed {
			continue
		}
		where := "in all namespaces"
		if a.Name != "" {
			where = fmt.Sprintf("named %s/%s", a.Namespace, a.Name)
		} else if a.Namespace != "" {
			where = "in " + a.Namespace
		}
		found.problems = append(found.problems, field.Forbidden(a.path, fmt.Sprintf(
			"%s may not %s %s %s, which this config would give the mesh a say over: get that permission, or have someone who holds it apply the config",
			user.Username, a.Verb, schema.GroupResource{Group: a.Group, Resource: a.Resource}, where)))
	}
	return nil
}
