//! Reads handwritten digits, where make_model.py has filled the folder: ortolan exec -- cargo run FOLDER

use std::{env, error::Error, fs, path::PathBuf};

use ort::{session::Session, value::Tensor};

fn main() -> Result<(), Box<dyn Error>> {
    let folder = PathBuf::from(env::args_os().nth(1).ok_or("usage: classify FOLDER")?);
    let images: Vec<Vec<f32>> = serde_json::from_slice(&fs::read(folder.join("images.json"))?)?;
    let mut session = Session::builder()?.commit_from_file(folder.join("digits.onnx"))?;
    let pixels = Tensor::from_array(([images.len(), 64], images.concat()))?;
    let outputs = session.run(ort::inputs!["pixels" => pixels])?;

    let (_, labels) = outputs["label"].try_extract_tensor::<i64>()?;
    let (_, probabilities) = outputs["probabilities"].try_extract_tensor::<f32>()?;
    for (&digit, row) in labels.iter().zip(probabilities.chunks(10)) {
        println!("digit {digit}, probability {:.6}", row[digit as usize]);
    }
    Ok(())
}
