//! What a node is made of.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Machine {
    /// Namespaces in the host's kernel.
    Namespaces(Containerd),
    /// A virtual machine, with a kernel of its own, cgroup v2 and containerd 2.
    Virtual,
}

impl Default for Machine {
    fn default() -> Self {
        Self::Namespaces(Containerd::default())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Containerd {
    #[default]
    #[value(name = "1.7")]
    V1,
    #[value(name = "2")]
    V2,
}
