package shardspec

import appsv1 "k8s.io/api/apps/v1"

// DeploymentFix names the setting to change before the mesh can pace a Deployment's rollout, or returns "".
func DeploymentFix(strategy appsv1.DeploymentStrategy) string {
	rolling := strategy.RollingUpdate
	if rolling == nil || rolling.MaxUnavailable == nil {
		return "set spec.strategy to {type: RollingUpdate, rollingUpdate: {maxUnavailable: 0}}"
	}
	// A percentage that rounds down to 0 today would not after scaling up.
	if value := rolling.MaxUnavailable.String(); value != "0" && value != "0%" {
		return "set spec.strategy.rollingUpdate.maxUnavailable to 0"
	}
	return ""
}

// StatefulSetFix is DeploymentFix for a StatefulSet.
func StatefulSetFix(strategy appsv1.StatefulSetUpdateStrategy) string {
	if strategy.Type != appsv1.OnDeleteStatefulSetStrategyType {
		return "set spec.updateStrategy to {type: OnDelete}"
	}
	return ""
}

// LocklessFix is what a Deployment needs whose config has leaderElection.type None.
const LocklessFix = "pacing a Deployment needs standbys, so turn leader election on or use a StatefulSet"
