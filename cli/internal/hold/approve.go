package hold

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/cli/internal/session"
	"ctrlmesh.dev/ctrlmesh/internal/holds"
)

func (c *command) approveCommand() *cobra.Command {
	var all bool
	var namespace string
	cmd := &cobra.Command{
		Use: "approve KIND/NAME | --all", Short: "Let a held owner go when a window is open and a place is free", Args: cobra.MaximumNArgs(1),
		Long: "Let a held owner go when a window is open and a place is free. The approval ends with the wave.\n" +
			"With --all, it is for every owner of the operators in the namespace. For a group of spec.ownerLabel, NAME will do.",
		Example: "  ctrlmesh hold approve cluster/orders --object-namespace shop",
		RunE: c.Connected(func(ctx context.Context, args []string) error {
			if all == (len(args) == 1) || all && namespace != "" {
				return errors.New("write either KIND/NAME with its --object-namespace, or --all with the operator's namespace as -n")
			}
			wanted, what := func(holds.Owner) bool { return true }, "owner"
			if !all {
				owner, err := c.owner(args[0], namespace)
				if err != nil {
					return err
				}
				what, wanted = owner.String(), func(o holds.Owner) bool {
					return o == owner || o == holds.Owner{Namespace: owner.Namespace, Name: owner.Name}
				}
			}
			return c.approveIn(ctx, c.Scope(!all && !c.Explicit), all, what, wanted)
		}),
	}
	cmd.Flags().BoolVar(&all, "all", false, "Approve every owner of the waves that are under way")
	cmd.Flags().StringVar(&namespace, "object-namespace", "", "The owner's namespace")
	return cmd
}

func (c *command) owner(arg, namespace string) (holds.Owner, error) {
	if !strings.Contains(arg, "/") {
		return holds.Owner{Namespace: cmp.Or(namespace, c.Namespace), Name: arg}, nil
	}
	object, err := c.FindObject(arg, namespace)
	return holds.Owner{Kind: schema.GroupKind{Group: object.Group, Kind: object.Kind}.String(), Namespace: object.Namespace, Name: object.ObjectKey.Name}, err
}

func (c *command) approveIn(ctx context.Context, namespace string, all bool, what string, wanted func(holds.Owner) bool) error {
	var breakers v1alpha1.CircuitBreakerList
	if err := c.List(ctx, &breakers, client.InNamespace(namespace)); err != nil {
		return err
	}
	var approved int
	var others []string
	for i := range breakers.Items {
		found, err := c.holdsOf(ctx, &breakers.Items[i])
		if err != nil {
			return err
		}
		var waiting []v1alpha1.Hold
		for _, hold := range found {
			if wanted(holds.Owner(hold.Owner)) && hold.State == v1alpha1.HoldForApproval {
				waiting = append(waiting, hold)
			} else if wanted(holds.Owner(hold.Owner)) {
				others = append(others, string(hold.State))
			}
		}
		if approved += len(waiting); len(waiting) > 0 {
			if err := c.approve(ctx, &breakers.Items[i], waiting, all); err != nil {
				return err
			}
		}
	}
	switch {
	case approved > 0 && all:
		return c.Done("All %d owners that waited are approved, and any others of the same wave. Follow them with `ctrlmesh hold list`.", approved)
	case approved > 0:
		return c.Done("%s is approved. Follow it with `ctrlmesh hold list`.", what)
	case len(others) > 0:
		return c.Done("No approval is needed. The state is %s.", session.FirstOf(others))
	}
	return fmt.Errorf("no %s is held: see `ctrlmesh hold list -A`", what)
}

// approve is for the waves that the user has seen, and drops the approvals of those that have ended.
func (c *command) approve(ctx context.Context, seen *v1alpha1.CircuitBreaker, waiting []v1alpha1.Hold, all bool) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		breaker := &v1alpha1.CircuitBreaker{}
		if err := c.Get(ctx, client.ObjectKeyFromObject(seen), breaker); err != nil {
			return err
		}
		before, old, approvals, total := breaker.DeepCopy(), breaker.Approvals(), v1alpha1.Approvals{}, 0
		for _, wave := range waves(breaker, "") {
			approvals[wave] = old[wave]
		}
		for _, hold := range waiting {
			name, ids := holds.Owner(hold.Owner).String(), waves(seen, hold.Rule)
			if len(ids) == 0 {
				return errors.New("the manager has not begun a wave yet: try again, or run `ctrlmesh check`")
			}
			for _, wave := range ids {
				if approvals[wave] = append(approvals[wave], name); all {
					approvals[wave] = []string{v1alpha1.AllOwners}
				}
			}
		}
		for wave, names := range approvals {
			approvals[wave] = slices.Compact(slices.Sorted(slices.Values(names)))
			total += len(approvals[wave])
		}
		if total > holds.MaxApproved {
			return fmt.Errorf("up to %d owners can be approved one by one: use --all", holds.MaxApproved)
		}
		encoded, _ := json.Marshal(approvals) // Strings always encode.
		metav1.SetMetaDataAnnotation(&breaker.ObjectMeta, v1alpha1.ApprovalsAnnotation, string(encoded))
		return c.Patch(ctx, breaker, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
	})
}

// waves returns the IDs of one rule's, or with "" of all rules'.
func waves(breaker *v1alpha1.CircuitBreaker, rule string) (ids []string) {
	for _, status := range breaker.Status.Rules {
		if status.Release != nil && (rule == "" || rule == status.Name) {
			for _, wave := range status.Release.Waves {
				ids = append(ids, wave.ID)
			}
		}
	}
	return ids
}
