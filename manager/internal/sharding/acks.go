package sharding

import (
	"context"
	"errors"
	"fmt"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
)

func (r *reconciler) readAcks(ctx context.Context, seen *observation) error {
	var leases coordinationv1.LeaseList
	if err := r.reader(seen).List(ctx, &leases, client.InNamespace(seen.Namespace), client.MatchingLabels{podspec.ManagedLabel: managedAck}); err != nil {
		return fmt.Errorf("list acknowledgements: %w", err)
	}
	seen.acks, seen.Acks, seen.Reports = leases.Items, map[string]*ledger.Ack{}, map[string]ledger.Report{}
	for _, lease := range seen.acks {
		uid, _ := ledger.PodOfAckLease(lease.Name)
		seen.Reports[uid] = ledger.DecodeReport(lease.Annotations)
		var err error
		if seen.Acks[uid], err = ledger.DecodeAck(lease.Annotations); err != nil {
			log.FromContext(ctx).Error(err, "Ignoring an acknowledgement", "lease", lease.Name)
		}
	}
	return nil
}

// sealAcks seals the last acknowledgement of departing proxies. That is a compare-and-swap, so it fails if the proxy has
// started again, and no proxy starts after it.
func (r *reconciler) sealAcks(ctx context.Context, seen *observation, next *model.Plan) error {
	var errs []error
	for i := range seen.acks {
		lease := &seen.acks[i]
		if uid, _ := ledger.PodOfAckLease(lease.Name); slices.Contains(next.Seal, uid) {
			sealed := *seen.Acks[uid]
			sealed.Sealed = true
			lease.Annotations[ledger.AckAnnotation] = sealed.Encode()
			errs = append(errs, wrap(client.IgnoreNotFound(r.client.Update(ctx, lease)), "seal Lease %s", lease.Name))
		}
	}
	return errors.Join(errs...)
}
