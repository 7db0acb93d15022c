mod cases;
mod mixes;
mod outcomes;
mod releases;
mod scale_down;
mod sequences;
mod world;
