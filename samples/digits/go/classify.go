// Classify reads handwritten digits, where make_model.py has filled the folder:
//
//	go mod tidy && ortolan exec -- go run . FOLDER
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
	"path/filepath"

	ort "github.com/yalue/onnxruntime_go"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func main() {
	folder := os.Args[1]
	var images [][]float32
	check(json.Unmarshal(must(os.ReadFile(filepath.Join(folder, "images.json"))), &images))
	var pixels []float32
	for _, image := range images {
		pixels = append(pixels, image...)
	}

	ort.SetSharedLibraryPath("libonnxruntime.so")
	check(ort.InitializeEnvironment())
	defer ort.DestroyEnvironment()

	rows := int64(len(images))
	input := must(ort.NewTensor(ort.NewShape(rows, 64), pixels))
	defer input.Destroy()
	labels := must(ort.NewEmptyTensor[int64](ort.NewShape(rows)))
	defer labels.Destroy()
	probabilities := must(ort.NewEmptyTensor[float32](ort.NewShape(rows, 10)))
	defer probabilities.Destroy()

	session := must(ort.NewAdvancedSession(filepath.Join(folder, "digits.onnx"),
		[]string{"pixels"}, []string{"label", "probabilities"},
		[]ort.Value{input}, []ort.Value{labels, probabilities}, nil))
	defer session.Destroy()
	check(session.Run())

	for row, digit := range labels.GetData() {
		fmt.Printf("digit %d, probability %.6f\n", digit, probabilities.GetData()[row*10+int(digit)])
	}
}
