use clap::CommandFactory;
use clap_complete::Shell;

use crate::{Cli, output};

#[derive(clap::Args)]
pub struct Completions {
    /// The shell that will read the script
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> anyhow::Result<()> {
        let mut command = Cli::command().mut_args(|setting| setting.global(true));
        // Straight to a closed pipe, clap would panic.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "unstale", &mut script);
        output::bytes(&script)
    }
}
