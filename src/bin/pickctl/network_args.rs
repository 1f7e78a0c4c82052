//! The options that select a new network.

use anyhow::ensure;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use detector::{Architecture, Family};
use strum::VariantNames;

#[derive(clap::Args)]
pub struct NetworkArgs {
    /// A new network of this kind
    #[arg(long, value_name = "NAME", value_parser = create_family_parser())]
    network: Option<Family>,
    /// Its width: a fraction of the paper's, or the channels of mobile-pyramid's pyramid
    #[arg(long)]
    width: Option<f64>,
    /// Override one architecture option, such as ghost=false or head_attention=cbam
    #[arg(long, value_name = "KEY=VALUE")]
    switch: Vec<String>,
}

pub fn create_family_parser() -> impl TypedValueParser<Value = Family> {
    PossibleValuesParser::new(Family::VARIANTS).try_map(|name| name.parse::<Family>())
}

impl NetworkArgs {
    /// The network that was named, or else the `implied` one.
    pub fn build_architecture(
        &self,
        implied: Option<Family>,
    ) -> anyhow::Result<Option<Architecture>> {
        let width = self.width.map(|width| format!("width={width}"));
        let switches: Vec<String> = self.switch.iter().cloned().chain(width).collect();
        let family = self.network.or(implied);
        ensure!(family.is_some() || switches.is_empty(), "--width and --switch need --network");
        Ok(family.map(|family| Architecture::new(family, &switches)).transpose()?)
    }
}
