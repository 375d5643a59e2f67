"""Draw slice and 3D views with Slicer's own displayable managers, and charts with plain VTK."""

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import vtk_to_numpy


def render_window(window):
    """Return the window's RGB pixels, shape (rows, columns, 3)."""
    window.SetOffScreenRendering(True)
    window.Render()
    capture = vtk.vtkWindowToImageFilter(input=window)
    capture.Update()
    pixels = np.array(vtk_to_numpy(capture.GetOutput().GetPointData().GetScalars()))
    return pixels.reshape(*window.GetSize()[::-1], 3)[::-1]


class View:
    """Create it before a result is shown, as the application does."""

    def __init__(self, desktop, view_node, size, factory, manager_names):
        self.renderer, self.window = vtk.vtkRenderer(), vtk.vtkRenderWindow(size=size)
        self.window.AddRenderer(self.renderer)
        self.interactor = vtk.vtkRenderWindowInteractor(render_window=self.window)
        factory.SetMRMLApplicationLogic(desktop.app)
        for name in manager_names:
            if not factory.IsDisplayableManagerRegistered(name):
                factory.RegisterDisplayableManager(name)
        self.managers = slicer.vtkMRMLDisplayableManagerGroup()
        self.managers.Initialize(factory, self.renderer)
        self.managers.SetMRMLDisplayableNode(view_node)


class SliceView(View):
    def __init__(self, desktop, tag, size=(400, 400)):
        self.logic = desktop.slice_logics[tag]
        self.logic.ResizeSliceNode(*size)
        factory = slicer.vtkMRMLSliceViewDisplayableManagerFactory.GetInstance()
        names = "vtkMRMLSegmentationsDisplayableManager2D", "vtkMRMLColorLegendDisplayableManager"
        super().__init__(desktop, self.logic.GetSliceNode(), size, factory, names)
        self.mapper = vtk.vtkImageMapper(color_window=255, color_level=127.5)
        actor = vtk.vtkActor2D(mapper=self.mapper)
        actor.GetProperty().SetDisplayLocationToBackground()
        self.renderer.AddViewProp(actor)

    def render(self):
        self.mapper.SetInputConnection(self.logic.GetImageDataConnection())
        return render_window(self.window)


class ThreeDView(View):
    def __init__(self, desktop, size=(400, 400)):
        self.logic = desktop.attach_logic(slicer.vtkMRMLViewLogic())
        view_node = desktop.scene.GetSingletonNode("1", "vtkMRMLViewNode") or self.logic.AddViewNode("1")
        self.logic.SetName("1")
        factory = slicer.vtkMRMLThreeDViewDisplayableManagerFactory.GetInstance()
        names = (
            "vtkMRMLCameraDisplayableManager",
            "vtkMRMLViewDisplayableManager",
            "vtkMRMLSegmentationsDisplayableManager3D",
        )
        super().__init__(desktop, view_node, size, factory, names)

    def render(self):
        return render_window(self.window)


def render_chart(node, size):
    chart, view = vtk.vtkChartXY(title=node.GetTitle()), vtk.vtkContextView()
    for series in map(node.GetNthPlotSeriesNode, range(node.GetNumberOfPlotSeriesNodes())):
        is_bar, is_dotted = (
            series.GetPlotType() == series.PlotTypeScatterBar,
            series.GetLineStyle() == series.LineStyleNone,
        )
        plot = chart.AddPlot(chart.BAR if is_bar else chart.POINTS if is_dotted else chart.LINE)
        plot.SetInputData(series.GetTableNode().GetTable(), series.GetXColumnName(), series.GetYColumnName())
        plot.SetColorF(*series.GetColor())
    chart.GetAxis(0).SetTitle(node.GetYAxisTitle())
    chart.GetAxis(1).SetTitle(node.GetXAxisTitle())
    view.GetScene().AddItem(chart)
    view.GetRenderWindow().SetSize(*size)
    return render_window(view.GetRenderWindow())
