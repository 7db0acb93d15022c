//! Every program that the lab can fetch. Versions are ones that conda-forge has too.

use super::{Package, Release, Tool};

pub fn kube_apiserver(version: &str) -> Tool<'_> {
    kubernetes("kube-apiserver", "kubernetes-server", version)
}

pub fn kube_controller_manager(version: &str) -> Tool<'_> {
    kubernetes("kube-controller-manager", "kubernetes-server", version)
}

pub fn kubectl(version: &str) -> Tool<'_> {
    kubernetes("kubectl", "kubernetes-client", version)
}

fn kubernetes<'a>(
    program: &'static str,
    conda_package: &'static str,
    version: &'a str,
) -> Tool<'a> {
    let release = Release {
        folder: "https://dl.k8s.io/release/v{version}/bin/{os}/{arch}",
        file: "{program}",
        checksums: "{file}.sha256",
        member: None,
    };
    Tool { program, version, package: Package::Conda(conda_package), release: Some(release) }
}

pub const ETCD: Tool = Tool {
    program: "etcd",
    version: "3.4.16",
    package: Package::Conda("etcd"),
    release: Some(Release {
        folder: "https://github.com/etcd-io/etcd/releases/download/v{version}",
        file: "etcd-v{version}-{os}-{arch}.tar.gz",
        checksums: "SHA256SUMS",
        member: Some("etcd-v{version}-{os}-{arch}/etcd"),
    }),
};

pub const HELM_3: Tool = Tool {
    program: "helm",
    version: "3.19.0",
    package: Package::Conda("kubernetes-helm"),
    release: Some(Release {
        folder: "https://get.helm.sh",
        file: "helm-v{version}-{os}-{arch}.tar.gz",
        checksums: "{file}.sha256sum",
        member: Some("{os}-{arch}/helm"),
    }),
};

pub const HELM_4: Tool = Tool { version: "4.2.0", ..HELM_3 };

pub const KUSTOMIZE: Tool = Tool {
    program: "kustomize",
    version: "5.8.1",
    package: Package::Conda("kustomize"),
    release: Some(Release {
        folder: "https://github.com/kubernetes-sigs/kustomize/releases/download/kustomize%2Fv{version}",
        file: "kustomize_v{version}_{os}_{arch}.tar.gz",
        checksums: "checksums.txt",
        member: Some("kustomize"),
    }),
};

pub const PROMETHEUS: Tool = Tool {
    program: "prometheus",
    version: "2.34.0",
    package: Package::Conda("prometheus"),
    release: Some(Release {
        folder: "https://github.com/prometheus/prometheus/releases/download/v{version}",
        file: "prometheus-{version}.{os}-{arch}.tar.gz",
        checksums: "sha256sums.txt",
        member: Some("prometheus-{version}.{os}-{arch}/{program}"),
    }),
};

/// conda-forge lacks it. Debian's comes at whichever version the distribution has.
pub const PROMTOOL: Tool = Tool {
    program: "promtool",
    package: Package::Debian(&["promtool", "prometheus"]),
    ..PROMETHEUS
};

pub const CARGO_DENY: Tool = Tool {
    program: "cargo-deny",
    version: "0.19.0",
    package: Package::Conda("cargo-deny"),
    release: Some(Release {
        folder: "https://github.com/EmbarkStudios/cargo-deny/releases/download/{version}",
        file: "cargo-deny-{version}-{machine}-unknown-linux-musl.tar.gz",
        checksums: "{file}.sha256",
        member: Some("cargo-deny-{version}-{machine}-unknown-linux-musl/cargo-deny"),
    }),
};

pub const ACTIONLINT: Tool = Tool {
    program: "actionlint",
    version: "1.7.12",
    package: Package::Conda("actionlint"),
    release: Some(Release {
        folder: "https://github.com/rhysd/actionlint/releases/download/v{version}",
        file: "actionlint_{version}_{os}_{arch}.tar.gz",
        checksums: "actionlint_{version}_checksums.txt",
        member: Some("actionlint"),
    }),
};

/// Its releases come without a checksum file, so it is never downloaded from there.
pub const SHELLCHECK: Tool = Tool {
    program: "shellcheck",
    version: "0.11.0",
    package: Package::Conda("shellcheck"),
    release: None,
};
