package inject

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

// accountDir is where a container reads its token and ca.crt: the usual folder, or else a hand-made
// volume that has both. It is empty for a container without either.
func accountDir(spec *corev1.PodSpec, container *corev1.Container) string {
	for _, mount := range container.VolumeMounts {
		if _, ok := below(podspec.ServiceAccountDir, mount.MountPath); ok {
			return podspec.ServiceAccountDir
		}
	}
	for _, mount := range container.VolumeMounts {
		if files, hasToken := projectedFiles(findVolume(spec, mount.Name)); hasToken && mount.SubPath == "" && slices.Contains(files, "ca.crt") {
			return path.Clean(mount.MountPath)
		}
	}
	return ""
}

// accountFiles lists what the containers find in their account folders beside ca.crt.
func accountFiles(spec *corev1.PodSpec, containers []corev1.Container) []string {
	files := []string{"namespace", "token"}
	for i := range containers {
		dir := accountDir(spec, &containers[i])
		for _, mount := range containers[i].VolumeMounts {
			rest, ok := below(dir, mount.MountPath)
			if !ok {
				continue
			}
			paths := []string{strings.TrimPrefix(rest, "/")}
			if rest == "" {
				paths, _ = projectedFiles(findVolume(spec, mount.Name))
			}
			for _, file := range paths {
				if top, _, _ := strings.Cut(file, "/"); top != "ca.crt" {
					files = append(files, top)
				}
			}
		}
	}
	slices.Sort(files)
	return slices.Compact(files)
}

// swapAccount moves what is mounted in dir aside, and shows the sidecar's folder in its place.
func swapAccount(container object, dir string) {
	for _, mount := range items(container, "volumeMounts") {
		if rest, ok := below(dir, text(mount, "mountPath")); ok {
			mount["mountPath"] = podspec.OriginalAccountDir + rest
		}
	}
	mountPublic(container, dir)
}

func mountPublic(container object, dir string) {
	appendItems(container, "volumeMounts", object{"name": trustVolume, "mountPath": dir, "subPath": podspec.PublicSubPath, "readOnly": true})
}

// restoreMounts undoes swapAccount and mountPublic.
func restoreMounts(container object) {
	mounts, dir := items(container, "volumeMounts"), podspec.ServiceAccountDir
	if !slices.ContainsFunc(mounts, named(trustVolume)) {
		return
	}
	for _, mount := range mounts {
		if named(trustVolume)(mount) && text(mount, "mountPath") != podspec.PublicDir {
			dir = text(mount, "mountPath")
		}
	}
	for _, mount := range mounts {
		if rest, ok := below(podspec.OriginalAccountDir, text(mount, "mountPath")); ok {
			mount["mountPath"] = dir + rest
		}
	}
	setItems(container, "volumeMounts", slices.DeleteFunc(mounts, named(trustVolume)))
}

// below returns what follows dir in file, which is empty or starts with a slash.
func below(dir, file string) (rest string, ok bool) {
	rest, ok = strings.CutPrefix(path.Clean(file), path.Clean(dir))
	return rest, ok && dir != "" && (rest == "" || rest[0] == '/')
}

func findVolume(spec *corev1.PodSpec, name string) corev1.VolumeSource {
	for _, volume := range spec.Volumes {
		if volume.Name == name {
			return volume.VolumeSource
		}
	}
	return corev1.VolumeSource{}
}

func projectedFiles(volume corev1.VolumeSource) (files []string, hasToken bool) {
	if volume.Projected == nil {
		return nil, false
	}
	for _, source := range volume.Projected.Sources {
		var keys []corev1.KeyToPath
		switch {
		case source.ServiceAccountToken != nil:
			files, hasToken = append(files, source.ServiceAccountToken.Path), true
		case source.DownwardAPI != nil:
			for _, item := range source.DownwardAPI.Items {
				files = append(files, item.Path)
			}
		case source.Secret != nil:
			keys = source.Secret.Items
		case source.ConfigMap != nil:
			keys = source.ConfigMap.Items
			if len(keys) == 0 && source.ConfigMap.Name == clusterCAConfigMap {
				files = append(files, "ca.crt")
			}
		}
		for _, key := range keys {
			files = append(files, key.Path)
		}
	}
	return files, hasToken
}
