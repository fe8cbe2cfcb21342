// Reads handwritten digits, where make_model.py has filled the folder: ortolan exec -- dotnet run FOLDER

using System;
using System.IO;
using System.Linq;
using System.Text.Json;
using Microsoft.ML.OnnxRuntime;

var images = JsonSerializer.Deserialize<float[][]>(File.ReadAllText(Path.Join(args[0], "images.json")));
using var session = new InferenceSession(Path.Join(args[0], "digits.onnx"));
using var pixels = OrtValue.CreateTensorValueFromMemory(images.SelectMany(image => image).ToArray(), [images.Length, 64]);
using var options = new RunOptions();
using var outputs = session.Run(options, ["pixels"], [pixels], ["label", "probabilities"]);

for (var row = 0; row < images.Length; row++)
{
    var digit = (int)outputs[0].GetTensorDataAsSpan<long>()[row];
    var probability = outputs[1].GetTensorDataAsSpan<float>()[row * 10 + digit];
    Console.WriteLine(FormattableString.Invariant($"digit {digit}, probability {probability:F6}"));
}
