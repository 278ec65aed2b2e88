//! What the two ends of a link agree on when they greet each other.

/// The version that this release's agent speaks.
pub const VERSION: u32 = 2;
/// The oldest agent that the server speaks to. Leases outlive upgrades, so this is never newer
/// than the `VERSION` of the release before.
pub const OLDEST_VERSION: u32 = 1;

/// A set of additions to the protocol, one bit each. Version 1 has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Features(pub u64);

impl Features {
    pub const NONE: Self = Self(0);
    /// `Request::ExecuteWith` and `ToServer::ExitedWith`, with the options and findings of a graded step.
    pub const STEPS: Self = Self(1);
    /// `ToServer::WriteFailed`.
    pub const WRITE_FAILURES: Self = Self(1 << 1);
    /// The options of a step from `MergeOutput` to `MeasureFiles`, with their messages and findings.
    pub const STEP_OPTIONS: Self = Self(1 << 2);
    /// `ExecOption::PassedInput` and `PassedOutput`, on a link that is a Unix socket.
    pub const DESCRIPTORS: Self = Self(1 << 3);
    /// Packing and unpacking archives, and listing dot files.
    pub const ARCHIVES: Self = Self(1 << 4);
    /// Streams to ports on the runner's loopback.
    pub const PORTS: Self = Self(1 << 5);
    /// Executions that outlive their link, and their viewers.
    pub const KEPT: Self = Self(1 << 6);
    /// `Request::ConnectPassed`, on a link that is a Unix socket.
    pub const PASSED_PORTS: Self = Self(1 << 7);
    /// All that this release knows.
    pub const KNOWN: Self = Self(
        Self::STEPS.0
            | Self::WRITE_FAILURES.0
            | Self::STEP_OPTIONS.0
            | Self::DESCRIPTORS.0
            | Self::ARCHIVES.0
            | Self::PORTS.0
            | Self::KEPT.0
            | Self::PASSED_PORTS.0,
    );

    pub fn contains(self, wanted: Self) -> bool {
        self.0 & wanted.0 == wanted.0
    }

    pub fn intersection(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

/// The first frame from each end. The agent offers its features, and the server answers with those
/// that it knows too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello {
    pub version: u32,
    /// Whether the sender needs filler frames.
    pub filler: bool,
    pub features: Features,
}

impl Hello {
    /// The greeting of this release's agent.
    pub const AGENT: Self = Self { version: VERSION, filler: false, features: Features::KNOWN };
}
